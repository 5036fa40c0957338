// Reads a loaded ELF object's symbols and import slots. It asks the loader nothing: even
// dlopen(RTLD_NOLOAD) can run an object's constructors before their turn.
#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>

#include "intercept/fork_delay.h"

namespace pytracer {

struct Import {
    const char* name;
    void** slot;
    bool isCall;  // a PLT slot, which points into its own object until the first call
};

class LoadedObject {
  public:
    explicit LoadedObject(const dl_phdr_info& info);

    bool contains(const void* address) const { return segmentOf(address, PT_LOAD) != nullptr; }

    bool isProgram() const;
    bool needs(const LoadedObject& other) const;

    // The function of this name that the object itself defines, or null.
    void* definition(const char* name) const;

    template <typename Visit>
    void forEachImport(Visit visit) const {
        for (const Relocations& table : d_relocations) {
            for (size_t i = table.first; i < table.bytes / sizeof(Elf64_Rela); ++i) {
                const Import import = importAt(table.entries[i]);
                if (import.name) visit(import);
            }
        }
    }

    // False if the system refuses to make the slot writable.
    bool store(void** slot, void* value) const;

  private:
    struct Relocations {
        const Elf64_Rela* entries;
        size_t bytes;
        size_t first;  // the earlier ones name no symbol
    };

    void readDynamic(const Elf64_Dyn& entry);
    const Elf64_Phdr* segmentOf(const void* address, uint32_t type) const;
    void* definitionAt(uint32_t index, const char* name) const;
    Import importAt(const Elf64_Rela& relocation) const;

    const dl_phdr_info& d_info;
    const Elf64_Dyn* d_dynamic = nullptr;
    const Elf64_Sym* d_symbols = nullptr;
    const char* d_strings = nullptr;
    const uint32_t* d_gnuHash = nullptr;
    const uint32_t* d_sysvHash = nullptr;
    size_t d_sonameAt = 0;
    Relocations d_relocations[2] = {};
};

// In load order, until `visit(info)` returns true. Meanwhile no object is added or unmapped, and
// no other thread is in here. `visit` must not call dlopen, dlsym or dladdr.
template <typename Visit>
void forEachObject(Visit visit) {
    const ForkDelay noFork;
    dl_iterate_phdr([](dl_phdr_info* info, size_t,
                       void* data) -> int { return (*static_cast<Visit*>(data))(*info); },
                    &visit);
}

}  // namespace pytracer
