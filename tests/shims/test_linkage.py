"""How torch is linked to NCCL."""

import pytest

from pytracer.common.linkage import nccl_linkage
from support.processes import PYTRACER, run
from support.stand_ins import PLUG_IN, compile_, stand_ins


def make_torch(directory, linkage):
    (directory / "lib").mkdir(parents=True)
    (directory / "__init__.py").touch()
    (directory / "a.c").write_text("int other;" if linkage == "absent" else "int ProcessGroupNCCL;")
    needed = (f"-L{stand_ins()}", "-Wl,--no-as-needed", "-l:libnccl.so.2") * (linkage == "shared")
    library = directory / "lib/libtorch_cuda.so"
    compile_(directory / "a.c", *PLUG_IN, "-o", library, *needed, compiler="gcc")
    return library


def test_doctor_says_what_a_static_nccl_hides(tmp_path):
    make_torch(tmp_path / "torch", "static")

    result = run([*PYTRACER, "doctor"], {"PYTHONPATH": tmp_path, "PYTRACER_CACHE": tmp_path})

    assert "NCCL linked in statically" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("linkage", ["shared", "static", "absent"])
def test_how_torch_is_linked_to_nccl_is_read_from_its_files(tmp_path, linkage):
    library = make_torch(tmp_path, linkage)

    assert nccl_linkage(tmp_path) == linkage
    library.write_bytes(library.read_bytes()[:200])
    assert nccl_linkage(tmp_path) == "absent"
