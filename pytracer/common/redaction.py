"""Keeps tokens, keys and passwords out of traces, which get pasted into public issues."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pytracer.common.libraries import LIBRARIES
from pytracer.common.patterns import lazy_pattern

HIDDEN = "***"
_LONGEST_VALUE = 1000
_LONGEST_SCANNED = 20_000
_MOST_WORDS = 400

# Only variables that bear on a hang are kept at all.
_RELEVANT = lazy_pattern(
    rf"({'|'.join(prefix for library in LIBRARIES.values() for prefix in library.variables)}"
    r"|GLOO|TORCH|TORCHELASTIC|PYTORCH|PET|OMP|GOMP|KMP|MKL|UCX|FI"
    r"|OMPI_COMM_WORLD|PYTRACER)_\w+|\w*VISIBLE_\w+"
    r"|((LOCAL|GROUP|NODE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|NNODES|NPROC_PER_NODE"
    r"|SLURM_(JOB_ID|STEP_ID|PROCID|LOCALID|NODEID|NTASKS|NNODES|CPUS_PER_TASK|CPU_BIND_TYPE)"
    r"|SLURMD_NODENAME|PBS_JOBID|LSB_JOBID|ENVIRONMENT"
    r"|PMI_(RANK|SIZE)|DS_ACCELERATOR|TOKENIZERS_PARALLELISM|LD_LIBRARY_PATH|(?i:(https?|no)_proxy)"
)
_SECRET_NAME = lazy_pattern(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|(api|access|private)_?key"
    r"|(token|key)([^a-z]|$)|(^|[^a-z])(pass|pwd?|auth|sig|signature|pat|ak|sk|jwt|dsn)([^a-z]|$)",
    re.IGNORECASE,
)
_VALUE = r"""(?:(?:Bearer|Basic|Token) +)?(?:"[^"]*"|'[^']*'|[^\s"'&;]+)"""
_NAMED = lazy_pattern(
    r"""(?<![\w.-])(?:(--?[\w.-]+)["']?(?:=|,? +(?!-))|([\w.-]+)\\?["']? *[=:] *\\?)"""
)
_NAMED_VALUE = lazy_pattern(_VALUE)
_ATTACHED_PASSWORD = lazy_pattern(r"(\b(?:mysql\w*|sshpass) (?:\S+ ){0,12}?-p)\S+")
_RECOGNISABLE = lazy_pattern(
    r"(?<=://)[^/\s]+(?=@)|(?<=Bearer )\S+|(?<=login )[^\s-]\S*|(?<=sshpass -p )\S+"
    r"|(?:(?<=-u )|(?<=--user ))[^\s:]+:\S+|(?<![^\s=])[\w.-]+:[^\s/@]+(?=@)"
    r"|\b(?:hf_|gh[pousr]_)[A-Za-z0-9]{16,}|\b(?:sk-|github_pat_|glpat-|xox[a-z]-)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w.-]+|(?<![\w/])[0-9a-f]{40}(?![\w/])"
    # The path of a chat's webhook is its password.
    r"|(?:(?<=slack\.com/services/)|(?<=/webhooks/)|(?<=/webhookb2/)|(?<=/hook/)|(?<=/hooks/))"
    r"(?=[\w/@-]*\d)[\w/@-]{16,}|(?<=/bot)\d+:[\w-]{20,}"
)


def redact_text(text: str) -> str:
    text = _RECOGNISABLE.sub(HIDDEN, text[:_LONGEST_SCANNED])
    text = _ATTACHED_PASSWORD.sub(rf"\1{HIDDEN}", text)
    pieces, done = [], 0
    for named in _NAMED.finditer(text):
        secret = named.start() >= done and _SECRET_NAME.search(named[1] or named[2])
        if secret and (value := _NAMED_VALUE.match(text, named.end())):
            pieces += [text[done : named.end()], HIDDEN]
            done = value.end()
    return "".join([*pieces, text[done:]])


def names_a_secret(text: str) -> bool:
    return bool(_SECRET_NAME.search(text))


def redact_command(words: Sequence[str]) -> list[str]:
    previous = ["", *words]
    return [
        _redact_word(word, before, words[0])[:_LONGEST_VALUE]
        for word, before in zip(words[:_MOST_WORDS], previous, strict=False)
    ]


def relevant_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: HIDDEN if _SECRET_NAME.search(name) else redact_text(value)[:_LONGEST_VALUE]
        for name, value in sorted(environment.items())
        if _RELEVANT.fullmatch(name)
    }


def _redact_word(word: str, before: str, program: str) -> str:
    after_flag = re.fullmatch(r"-[\w.-]+", before) and _SECRET_NAME.search(before)
    by_position = (
        before == "login"
        or (before in ("-u", "--user") and ":" in word)
        or (before == "-p" and program.endswith(("sshpass", "docker")))
    )
    if word.startswith("-p") and word[2:] and re.search(r"mysql\w*$|sshpass$", program):
        return f"-p{HIDDEN}"
    if (after_flag or by_position) and not word.startswith("--"):
        return HIDDEN
    # The whole rest of the word is the value, spaces and all.
    assigned = re.match(r"([\w.+-]+)=\S", word)
    if assigned and _SECRET_NAME.search(assigned[1]):
        return f"{assigned[1]}={HIDDEN}"
    return redact_text(word)
