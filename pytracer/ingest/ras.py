"""The report of `ncclras`. Its ranks count within a communicator."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_JOB = re.compile(r"\(total\)\s*\(total\)\s*\d+\s+\d+\s+\S+\s+\S+\s+(\d{1,7})")
_MISMATCH = re.compile(r"ranks\s*have\s*different\s*(?:(\w{1,30})\s*)?operation\s*counts")
_COUNT = (
    r"ha(?:s|ve)\s*(?:launched\s*up\s*to\s*operation\s*(?P<count>\d{1,18})|"
    r"not\s*launched\s*any\s*operations)"
)
_ROW = re.compile(
    rf"\s*(?:(?P<size>\d{{1,7}})\s*ranks\s*{_COUNT}|Rank\s*(?P<rank>\d{{1,7}})\s*"
    rf"(?:{_COUNT.replace('count', 'own')}\s*)?--\s*(?:\[[^\]]{{0,40}}\]|GPU\s*\S+\s*managed\s*"
    r"by\s*process\s*\d+\s*on\s*node\s*[\w.:-]{1,64}?(?=\s|Rank|#|$)))"
)


def find_ras_mismatches(text: str) -> Iterator[tuple[str, dict[str, Any], int, int]]:
    """A message's name, its fields, and the place of the row to quote."""
    job = _JOB.search(text) if "(total)" in text else None
    for header in _MISMATCH.finditer(text) if "different" in text else ():
        sizes: dict[int, int] = {}
        listed: dict[int, list[re.Match[str]]] = defaultdict(list)
        count, end = 0, header.end()
        while row := _ROW.match(text, end):
            end = row.end()
            if row["size"] or "launched" in row[0]:
                count = int(row["count"] or row["own"] or 0)
                sizes[count] = int(row["size"] or 1)
            listed[count] += [row] if row["rank"] else []
        if len(sizes) < 2:
            continue
        least, total = min(sizes), sum(sizes.values())
        is_few = 2 * sizes[least] <= total and listed[least]
        rows = listed[least] if is_few else listed[max(sizes)]
        fields = {"op": header[1] or "NCCL", "behind": str(sizes[least]), "total": str(total)}
        if job and int(job[1]) == total:
            fields["ranks"] = " ".join(row["rank"] for row in rows)
        start, stop = (rows[0].start("rank"), rows[0].end()) if rows else header.span()
        yield "ras_behind" if is_few else "ras_ahead", fields, start, stop
