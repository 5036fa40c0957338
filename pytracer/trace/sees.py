"""What each source of evidence can show. The analyser asks this, never where a fact came from."""

from typing import NamedTuple


class Sees(NamedTuple):
    process: bool = False  # it was read from the process, not from what that printed
    every_call: bool = False  # so a call that it lacks was not issued
    life: bool = False  # each wait, phase and end as it happened, and each call's splits
    clock: bool = False  # its times are on its host's clock

    @property
    def calls_at_one_moment(self) -> bool:
        return self.every_call and not self.life

    @property
    def only_stacks(self) -> bool:
        return self.process and not self.every_call


BY_ORIGIN = {
    "trace": Sees(process=True, every_call=True, life=True, clock=True),
    "dump": Sees(process=True, every_call=True),
    "snapshot": Sees(process=True, clock=True),
    "log": Sees(),
}
