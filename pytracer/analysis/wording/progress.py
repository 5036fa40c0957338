"""How far the job in a log got."""

from collections.abc import Iterator

from pytracer.analysis.model.log_messages import LogMessages
from pytracer.analysis.model.log_progress import last_sign, last_step
from pytracer.common.message import _


def signs_of_life(logs: LogMessages) -> Iterator[str]:
    if step := last_step(logs):
        shown = step.details
        count = _("{done} of {total}", done=shown.done, total=shown.total)
        when = shown.elapsed and _(", {time} into its progress bar", time=shown.elapsed)
        yield _(
            "The last step is {step}{when}.",
            step=count if shown.total else shown.done,
            when=_(", at {time}", time=shown.at) if shown.at else when,
        )
    if sign := last_sign(logs):
        yield _("The last sign of life is {quote}", quote=sign.event.quote)
