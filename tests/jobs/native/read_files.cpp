// Gives bytes to both native readers. It is a libFuzzer target, and without that reads its
// arguments.
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <iterator>

#include "analysis/survey.h"
#include "python/batch_writer.h"
#include "python/plain_pickle.h"
#include "python/trace_contents.h"

using namespace pytracer;

namespace {

size_t traces = 0, pickles = 0;

void readTrace(const std::string& path) {
    FileWindow file(path, UINT64_MAX);
    ArrowStream outline(file, true);
    if (!hasCallColumns(outline)) return;
    readOutline(file, outline, true, 0);

    FileWindow whole(path, UINT64_MAX);  // past bad checksums too, which a stranger could mend
    const auto calls = readCalls(whole, 0);
    for (bool trustsPoller : {false, true}) {
        const Survey survey(calls, {1, 0, {5}, 100, true, trustsPoller, {{0, 1, 0, INT64_MAX}}});
        const int64_t positions[] = {INT64_MIN, 1, 2, INT64_MAX};
        survey.meetings.sample(0, positions, std::size(positions));
    }
    if (calls->count)
        encodeBatch(*calls->take({int64_t(calls->count) - 1, 0}), {{"site", 1, "{}"}});
    ++traces;
}

void visit(const PlainPickle& pickle, Value value, int depth, int& budget) {
    if (value.type == Value::kText) budget -= std::string(pickle.text(value)).empty();
    if (depth == 0 || (value.type != Value::kList && value.type != Value::kDict)) return;
    for (Value item : pickle.items(value, value.type)) {
        if (--budget > 0) visit(pickle, item, depth - 1, budget);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const int file = memfd_create("input", 0);
    if (write(file, data, size) != static_cast<ssize_t>(size)) abort();
    try {
        readTrace("/proc/self/fd/" + std::to_string(file));
    } catch (const Malformed&) {
    }
    close(file);
    try {
        const PlainPickle pickle({reinterpret_cast<const char*>(data), size});
        int budget = 10000;
        visit(pickle, pickle.root(), 8, budget);
        ++pickles;
    } catch (const Damaged&) {
    } catch (const NotPlain&) {
    }
    return 0;
}

#ifndef FUZZING
int main(int count, char** paths) {
    for (int index = 1; index < count; ++index) {
        std::ifstream file(paths[index], std::ios::binary);
        const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
        LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
    }
    std::cout << traces << ' ' << pickles << '\n';
}
#endif
