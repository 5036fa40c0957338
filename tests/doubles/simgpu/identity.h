// What the simulated cards say that they are, to CUDA and to NVML alike. A card has its own number;
// a device is a card's place among the visible ones.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace simgpu {

constexpr char kDeviceName[] = "Simulated GPU";
constexpr int kMajor = 8;
constexpr int kMinor = 0;
constexpr int kMostDevices = 8;

constexpr int busOf(int card) {
    return 0xe0 + card;
}

// All sixteen bytes are this.
constexpr int uuidByteOf(int card) {
    return 0xa0 + card;
}

inline std::string uuidOf(int card) {
    char byte[3];
    snprintf(byte, sizeof byte, "%02x", uuidByteOf(card) & 0xff);
    std::string text = "GPU";
    for (int i = 0; i < 16; ++i) {
        text += i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "";
        text += byte;
    }
    return text;
}

inline int cardCount() {
    const char* setting = getenv("SIMGPU_DEVICES");
    return setting ? std::clamp(atoi(setting), 1, kMostDevices) : kMostDevices;
}

// Numbers, or the beginnings of UUIDs. The list ends at the first that names no card.
inline std::vector<int> cardsListedIn(const char* setting) {
    std::vector<int> cards;
    if (!setting) {
        for (int card = 0; card < cardCount(); ++card) cards.push_back(card);
        return cards;
    }
    std::istringstream entries(setting);
    for (std::string entry; std::getline(entries, entry, ',');) {
        std::vector<int> named;
        for (int card = 0; card < cardCount(); ++card) {
            if (entry == std::to_string(card) || uuidOf(card).starts_with(entry)) {
                named.push_back(card);
            }
        }
        if (named.size() != 1) break;
        cards.push_back(named[0]);
    }
    return cards;
}

}  // namespace simgpu
