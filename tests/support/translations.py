"""The catalogue of Chinese sentences, and the sentences that the source has."""

import io
import sys
from pathlib import Path

from babel.messages import Catalog, extract, mofile, pofile

from pytracer.report.page.labels import MARKED

PACKAGE = Path(__file__).parents[2] / "pytracer"
SOURCE = PACKAGE / "locale/zh_CN/LC_MESSAGES/pytracer.po"
COMPILED = SOURCE.with_suffix(".mo")


def sentences_in_source():
    """Each is a template, or a pair of them for one and for several."""
    keywords = {"_": (1,), "N_": (1,), "_n": (1, 2)}
    found = [entry[2] for entry in extract.extract_from_dir(PACKAGE, keywords=keywords)]
    for asset in sorted(PACKAGE.glob("report/page/assets/*")):
        marked = MARKED.findall(asset.read_text())
        found += [(one, several) if several else one for _, one, several in marked]
    by_singular = {}
    for sentence in sorted(found, key=lambda own: isinstance(own, str)):
        by_singular.setdefault(singular(sentence), sentence)
    return by_singular


def singular(sentence):
    return sentence if isinstance(sentence, str) else sentence[0]


def read_catalogue():
    with SOURCE.open("rb") as file:
        return pofile.read_po(file)


def translations():
    return {singular(entry.id): singular(entry.string) for entry in read_catalogue() if entry.id}


def compiled(catalogue):
    mofile.write_mo(file := io.BytesIO(), catalogue)
    return file.getvalue()


def update(known):
    """Adds the new sentences, drops the old and compiles. Returns those without a translation."""
    catalogue = Catalog()
    vars(catalogue).update(vars(read_catalogue()), _messages={})
    sentences = sentences_in_source()
    for english, sentence in sorted(sentences.items()):
        text = known.get(english, "")
        catalogue.add(sentence, text if sentence == english else (text,)).flags.clear()
    with SOURCE.open("wb") as file:
        pofile.write_po(file, catalogue, width=0)
    COMPILED.write_bytes(compiled(read_catalogue()))
    return [english for english in sentences if not known.get(english)]


if __name__ == "__main__":
    missing = update(translations())
    sys.exit(f"Translate these in {SOURCE}:\n" + "\n".join(missing) if missing else 0)
