"""What happens to a log on its way to pytracer. Each change maps its text to text or bytes."""

import gzip
import html
import json
import re
import textwrap


def each_line(change):
    return lambda text: "".join(
        f"{change(line, number)}\n" for number, line in enumerate(text.splitlines(), 1)
    )


def prefixed(prefix):
    return each_line(lambda line, number: prefix.format(number=number, second=number % 60) + line)


def word_wrapped(width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return each_line(lambda line, _: "\n".join(textwrap.wrap(line, width, **options)))


def cut_at(width):
    return each_line(
        lambda line, _: "\n".join(line[at : at + width] for at in range(0, len(line), width))
    )


def in_chinese_report(text):
    return (
        "### 问题描述\n\n训练到一半就卡住了\uff0c显存是够的\uff0c请问是什么原因\uff1f\n\n```text\n"
        f"{text}```\n\n### 环境\n\n- Python 3.10\n- 换了 rank 3 那张卡也一样\uff0c谢谢\uff01\n"
    )


def with_invalid_bytes(text):
    return b"\xff\xc3\n" + text.encode().replace(b"\n", b" \xff\xc3\n")


def chained(*changes):
    def change(text):
        for step in changes:
            text = step(text)
        return text

    return change


PREFIXES = {
    "pdsh": prefixed("gpu-node07: "),
    "pdsh by address": prefixed("192.0.2.7: "),
    "srun": prefixed(" 3: "),
    "mpirun": prefixed("[1,3]<stderr>:"),
    "mpich": prefixed("[3] "),
    "ray": prefixed("\x1b[36m(TrainWorker pid=4242, ip=192.0.2.9)\x1b[0m "),
    "kubectl": prefixed("[pod/job-worker-1/pytorch] 2025-03-01T08:00:{second:02}.123456789Z "),
    "compose": prefixed("trainer-1  | "),
    "torchrun": prefixed("[default3]:"),
    "timestamps": prefixed("[2025-03-01 08:00:{second:02},123] "),
    "syslog": prefixed("Mar  1 08:00:{second:02} node07 train.sh[4242]: "),
    "unknown prefix": prefixed("job-17/trainer [stdout] #{number:05} >> "),
}
LAYOUTS = {
    "colours": each_line(lambda line, _: f"\x1b[1;31m{line[:30]}\x1b[0m\x1b[K{line[30:]}"),
    "colours without escapes": each_line(lambda line, _: f"[31m{line}[0m"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "glued": lambda text: text.replace("\n", ""),
    "glued with spaces": lambda text: text.replace("\n", " "),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "wrapped at 60": word_wrapped(60),
    "wrapped at 80": word_wrapped(80),
    "wrapped at 132": word_wrapped(132),
    "cut at 80": cut_at(80),
    "line numbers": prefixed("{number:>4}  "),
    "line numbers in brackets": prefixed("[{number}] "),
    "line numbers on their own lines": prefixed("{number}\n"),
    "quoted": prefixed("> "),
    "indented": prefixed("    "),
    "padded by a terminal": each_line(lambda line, _: line.ljust(400)),
    "json lines": each_line(lambda line, _: json.dumps({"log": f"{line}\n"}, ensure_ascii=False)),
    "linked numbers": lambda text: re.sub(r"#(?=\d)", "https://github.com/org/repo/issues/", text),
    "html entities": html.escape,
    "chinese report": in_chinese_report,
}
ENCODINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gbk": lambda text: in_chinese_report(text).encode("gbk", "replace"),
    "invalid bytes": with_invalid_bytes,
    "gzip": lambda text: gzip.compress(text.encode()),
}
CHANGES = {
    **PREFIXES,
    **LAYOUTS,
    **ENCODINGS,
    "every prefix": chained(*(PREFIXES[n] for n in ("torchrun", "srun", "pdsh", "kubectl"))),
    "prefixed, then wrapped": chained(PREFIXES["pdsh"], word_wrapped(100)),
    "wrapped, then prefixed": chained(word_wrapped(100), PREFIXES["kubectl"]),
    "prefixed, then glued": chained(PREFIXES["timestamps"], LAYOUTS["glued with spaces"]),
    "pasted on windows": chained(
        PREFIXES["pdsh"],
        LAYOUTS["line numbers"],
        in_chinese_report,
        LAYOUTS["crlf"],
        ENCODINGS["utf-16"],
    ),
}
