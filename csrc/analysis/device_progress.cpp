#include "analysis/device_progress.h"

namespace pytracer {
namespace {

constexpr int64_t kSecond = 1'000'000'000, kUnknownStart = -1;

int64_t queuedNs(const CallTable& calls, size_t row) {
    return std::max(calls.issuedNs[row], calls.returnedNs[row]);
}

// The watchdog's numbers are ours only in a group of plain collectives.
std::vector<size_t> rowsCountedBy(const WatchdogStatus& status, const CallTable& calls) {
    std::vector<size_t> rows;
    int64_t lastIssuedNs = 0, lastPosition = 0;
    for (size_t row = 0; row < calls.count; ++row) {
        if (calls.group[row] != status.group || calls.op[row] > Op::Recv) continue;
        lastIssuedNs = calls.issuedNs[row];
        if (calls.returnedNs[row] <= 0) continue;
        if (calls.op[row] >= Op::Send) return {};
        lastPosition = std::max(lastPosition, calls.seq[row]);
        rows.push_back(row);
    }
    if (lastIssuedNs > status.timeNs || lastPosition != status.queued) return {};
    return rows;
}

}  // namespace

std::vector<OnDevice> readMarks(const CallTable& calls) {
    std::vector<OnDevice> device(calls.count);
    calls.forEachWithItsCause(0, kDeviceMarks, [&](size_t marked, size_t row) {
        OnDevice& own = device[row];
        if (!own.isKnown) own.beganNs = calls.deviceBeganNs[marked];
        own.isKnown = true;
        own.queuedNs = std::max(queuedNs(calls, row), queuedNs(calls, marked));
        if (calls.error[marked]) {
            own.failedCall = calls.call[marked];
            own.failedNs = calls.doneNs[marked];
        }
        own.endedNs = own.failedCall ? 0 : calls.deviceEndedNs[marked];
    });
    return device;
}

std::vector<OnDevice> readWatchdog(const CallTable& calls,
                                   const std::vector<WatchdogStatus>& said) {
    std::vector<OnDevice> device(calls.count);
    for (const WatchdogStatus& status : said) {
        for (size_t row : rowsCountedBy(status, calls)) {
            OnDevice& own = device[row];
            own.isKnown = true;
            if (calls.seq[row] <= status.finished) {
                own.endedNs = own.queuedNs = queuedNs(calls, row);
            } else {
                // It is read after a second without calls, and written only when it has changed.
                own.queuedNs = status.timeNs - kSecond;
                own.beganNs = kUnknownStart;
            }
        }
    }
    return device;
}

std::optional<Standstill> standstillOf(const std::vector<OnDevice>& device) {
    int64_t answeredNs = 0;
    std::optional<int64_t> oldestNs;
    for (const OnDevice& own : device) {
        answeredNs = std::max({answeredNs, own.beganNs, own.endedNs});
        if (own.isUnfinished()) oldestNs = std::min(oldestNs.value_or(INT64_MAX), own.queuedNs);
    }
    if (!oldestNs) return std::nullopt;
    return Standstill{answeredNs, std::max(answeredNs, *oldestNs)};
}

}  // namespace pytracer
