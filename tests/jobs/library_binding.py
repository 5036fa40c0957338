"""NCCL and HCCL through ctypes, as vLLM uses them. Both get the same few methods."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

RANK = int(os.environ.get("STAND_IN_RANK") or os.environ["RANK"])
WORLD_SIZE = int(os.environ.get("STAND_IN_RANKS") or os.environ["WORLD_SIZE"])


class UniqueId(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 128),)


class Library:
    def __init__(self, file):
        self.lib = ctypes.CDLL(os.path.join(os.environ.get("STAND_IN_LIBRARIES", ""), file))
        self.lib.stand_in_stream.restype = c_void_p
        self.stream = self.new_stream()

    def new_stream(self):
        return c_void_p(self.lib.stand_in_stream())

    def synchronize(self):
        self.lib.stand_in_synchronize(self.stream)

    def kernel(self, milliseconds):
        self.lib.stand_in_kernel(self.stream, milliseconds)

    def capture(self, on):
        self.lib.stand_in_capture(self.stream, on)

    def call(self, name, comm, *arguments):
        return getattr(self.lib, self.prefix + name)(*arguments, comm, self.stream)

    def all_reduce(self, comm, count=8, buffer=None):
        return self.call("AllReduce", comm, buffer, buffer, c_size_t(count), self.float32, 0)

    def all_gather(self, comm, count=8):
        return self.call("AllGather", comm, None, None, c_size_t(count), self.float32)

    def send(self, comm, peer, count=8):
        return self.call("Send", comm, None, c_size_t(count), self.float32, peer)

    def recv(self, comm, peer, count=8):
        return self.call("Recv", comm, None, c_size_t(count), self.float32, peer)

    def group(self, end):
        return getattr(self.lib, f"{self.prefix}Group{end}")()

    def destroy(self, comm):
        return getattr(self.lib, f"{self.prefix}CommDestroy")(comm)


class Nccl(Library):
    prefix, float32, init_name = "nccl", 7, "ncclCommInitRank"

    def __init__(self):
        super().__init__("libnccl.so.2")

    def init(self, name="world", size=WORLD_SIZE, rank=RANK):
        comm = c_void_p()
        result = self.lib.ncclCommInitRank(byref(comm), size, UniqueId(name.encode()), rank)
        if result:
            raise RuntimeError(f"ncclCommInitRank failed with {result}")
        return comm

    def init_all(self, count):
        comms = (c_void_p * count)()
        assert self.lib.ncclCommInitAll(comms, count, None) == 0
        return [c_void_p(comm) for comm in comms]

    def subset(self, parent, members):
        comm, inside = c_void_p(), RANK in members
        color, key = (0, members.index(RANK)) if inside else (-1, 0)
        assert self.lib.ncclCommSplit(parent, color, key, byref(comm), None) == 0
        return comm if inside else None


class Hccl(Library):
    prefix, float32, init_name = "Hccl", 4, "HcclCommInitRootInfo"

    def __init__(self):
        super().__init__("libhccl.so")
        self.lib.aclrtSetDevice(int(os.environ.get("LOCAL_RANK", RANK)))

    @staticmethod
    def root_info(name):
        """The library never writes the end of one, so that differs between ranks here."""
        return (bytes(72) + name.encode().ljust(128, b"\0")).ljust(4108, bytes([RANK + 1]))

    def init(self, name="world", size=WORLD_SIZE, rank=RANK):
        comm = c_void_p()
        result = self.lib.HcclCommInitRootInfo(size, self.root_info(name), rank, byref(comm))
        if result:
            raise RuntimeError(f"HcclCommInitRootInfo failed with {result}")
        return comm

    def init_all(self, count):
        comms = (c_void_p * count)()
        assert self.lib.HcclCommInitAll(count, (ctypes.c_int * count)(*range(count)), comms) == 0
        return [c_void_p(comm) for comm in comms]

    def subset(self, parent, members):
        comm, inside = c_void_p(), RANK in members
        listed = (ctypes.c_uint32 * len(members))(*members) if inside else None
        place = members.index(RANK) if inside else 0
        id_ = ctypes.c_uint64(sum(1 << member for member in members))
        create = self.lib.HcclCreateSubCommConfig
        assert create(byref(parent), len(members), listed, id_, place, None, byref(comm)) == 0
        return comm if inside else None


def load(name):
    return {"nccl": Nccl, "hccl": Hccl}[name]()
