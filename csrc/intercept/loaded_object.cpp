#include "intercept/loaded_object.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace pytracer {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kCallSlot = R_X86_64_JUMP_SLOT, kAddressSlot = R_X86_64_GLOB_DAT,
                   kDataSlot = R_X86_64_64;
#elif defined(__aarch64__)
constexpr uint32_t kCallSlot = R_AARCH64_JUMP_SLOT, kAddressSlot = R_AARCH64_GLOB_DAT,
                   kDataSlot = R_AARCH64_ABS64;
#else
#error "pytracer supports x86-64 and aarch64"
#endif

uint32_t gnuHashOf(const char* name) {
    uint32_t hash = 5381;
    while (*name) hash = hash * 33 + static_cast<unsigned char>(*name++);
    return hash;
}

}  // namespace

LoadedObject::LoadedObject(const dl_phdr_info& info) : d_info(info) {
    for (int i = 0; i < info.dlpi_phnum; ++i) {
        if (info.dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        d_dynamic = reinterpret_cast<const Elf64_Dyn*>(info.dlpi_addr + info.dlpi_phdr[i].p_vaddr);
        for (auto* entry = d_dynamic; entry->d_tag != DT_NULL; ++entry) readDynamic(*entry);
    }
}

bool LoadedObject::isProgram() const {
    return reinterpret_cast<uintptr_t>(d_info.dlpi_phdr) == getauxval(AT_PHDR);
}

bool LoadedObject::needs(const LoadedObject& other) const {
    const char* slash = strrchr(other.d_info.dlpi_name, '/');
    const char* file = slash ? slash + 1 : other.d_info.dlpi_name;
    const char* name = other.d_sonameAt ? other.d_strings + other.d_sonameAt : file;
    for (auto* entry = d_dynamic; entry && entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == DT_NEEDED && strcmp(d_strings + entry->d_un.d_val, name) == 0) {
            return true;
        }
    }
    return false;
}

void LoadedObject::readDynamic(const Elf64_Dyn& entry) {
    const uint64_t value = entry.d_un.d_val;
    // The loader relocates these addresses only where the dynamic section is writable.
    auto point = [&](auto& pointer) {
        const bool relocated = contains(reinterpret_cast<void*>(value));
        pointer = reinterpret_cast<decltype(+pointer)>(value + (relocated ? 0 : d_info.dlpi_addr));
    };
    if (entry.d_tag == DT_SYMTAB) point(d_symbols);
    if (entry.d_tag == DT_STRTAB) point(d_strings);
    if (entry.d_tag == DT_SONAME) d_sonameAt = value;
    if (entry.d_tag == DT_GNU_HASH) point(d_gnuHash);
    if (entry.d_tag == DT_HASH) point(d_sysvHash);
    if (entry.d_tag == DT_JMPREL) point(d_relocations[0].entries);
    if (entry.d_tag == DT_PLTRELSZ) d_relocations[0].bytes = value;
    if (entry.d_tag == DT_RELA) point(d_relocations[1].entries);
    if (entry.d_tag == DT_RELASZ) d_relocations[1].bytes = value;
    if (entry.d_tag == DT_RELACOUNT) d_relocations[1].first = value;
}

const Elf64_Phdr* LoadedObject::segmentOf(const void* address, uint32_t type) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - d_info.dlpi_addr;
    for (int i = 0; i < d_info.dlpi_phnum; ++i) {
        const Elf64_Phdr& segment = d_info.dlpi_phdr[i];
        if (segment.p_type == type && offset - segment.p_vaddr < segment.p_memsz) return &segment;
    }
    return nullptr;
}

void* LoadedObject::definitionAt(uint32_t index, const char* name) const {
    const Elf64_Sym& symbol = d_symbols[index];
    const bool defined = symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
    if (!defined || strcmp(d_strings + symbol.st_name, name) != 0) return nullptr;
    return reinterpret_cast<void*>(d_info.dlpi_addr + symbol.st_value);
}

void* LoadedObject::definition(const char* name) const {
    if (!d_symbols || !d_strings) return nullptr;
    if (!d_gnuHash) {
        for (uint32_t i = 0; d_sysvHash && i < d_sysvHash[1]; ++i) {
            if (void* found = definitionAt(i, name)) return found;
        }
        return nullptr;
    }
    const uint32_t bucketCount = d_gnuHash[0], firstHashed = d_gnuHash[1], hash = gnuHashOf(name);
    const uint32_t* buckets = d_gnuHash + 4 + 2 * d_gnuHash[2];
    uint32_t index = bucketCount ? buckets[hash % bucketCount] : 0;
    for (; index != 0 && index >= firstHashed; ++index) {
        const uint32_t link = buckets[bucketCount + index - firstHashed];
        void* found = (link | 1) == (hash | 1) ? definitionAt(index, name) : nullptr;
        if (found || (link & 1)) return found;
    }
    return nullptr;
}

Import LoadedObject::importAt(const Elf64_Rela& relocation) const {
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    const bool holdsAddress = type == kCallSlot || type == kAddressSlot || type == kDataSlot;
    if (!holdsAddress || relocation.r_addend != 0 || relocation.r_offset % sizeof(void*)) return {};
    const Elf64_Sym& symbol = d_symbols[ELF64_R_SYM(relocation.r_info)];
    if (symbol.st_shndx != SHN_UNDEF) return {};
    return {d_strings + symbol.st_name,
            reinterpret_cast<void**>(d_info.dlpi_addr + relocation.r_offset), type == kCallSlot};
}

bool LoadedObject::store(void** slot, void* value) const {
    const Elf64_Phdr* segment = segmentOf(slot, PT_LOAD);
    if (!segment || !(segment->p_flags & PF_W)) return false;
    // The loader protects only the whole pages of the part that is read-only after relocation.
    const uintptr_t pageBytes = getpagesize();
    char* page = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(slot) & ~(pageBytes - 1));
    const bool readOnly = segmentOf(page + pageBytes - 1, PT_GNU_RELRO) != nullptr;
    if (readOnly && mprotect(page, pageBytes, PROT_READ | PROT_WRITE) != 0) return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (readOnly) mprotect(page, pageBytes, PROT_READ);
    return true;
}

}  // namespace pytracer
