#include "recorder/journal.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>

#include "recorder/recorder.h"
#include "recorder/session.h"
#include "recorder/text.h"

namespace pytracer {
namespace {

bool g_warned;

// Every rank of a node meets the same trouble, and one line about it is enough.
bool isFirstToSay(const Session& session, const char* text) {
    StackText<320> marker;
    marker.add(session.spool).add("/said-").hex(mixText(0, text));
    const int fd = open(marker.str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0) close(fd);
    return fd >= 0 || errno != EEXIST;
}

void report(const char* text, bool print) {
    KeepErrno keep;
    if (const Session* session = currentSession()) {
        StackText<4096> json;
        json.add("{\"text\":").quoted(text, 600).put('}');
        appendEvent(session->journal, 0, "warning", json.str());
        print = print && isFirstToSay(*session, text);
    }
    StackText<1024> line;
    line.add("pytracer: ").add(text).put('\n');
    if (print && write(STDERR_FILENO, line.str(), line.size()) < 0) return;
}

}  // namespace

// The file is opened anew each time: a job that closes every descriptor and reuses the number
// would otherwise get our events in its own file.
bool appendEvent(const char* path, int openFlags, const char* name, const char* json) {
    const int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | openFlags, 0600);
    if (fd < 0) return false;
    StackText<96> start;
    start.number(pytracer_now_ns()).put(' ').add(name).put(' ');
    const iovec parts[] = {{const_cast<char*>(start.str()), start.size()},
                           {const_cast<char*>(json), strlen(json)},
                           {const_cast<char*>("\n"), 1}};
    ssize_t written;
    while ((written = writev(fd, parts, 3)) < 0 && errno == EINTR) continue;
    KeepErrno keep;
    close(fd);
    return written == static_cast<ssize_t>(parts[0].iov_len + parts[1].iov_len + 1);
}

}  // namespace pytracer

void pytracer_event(const char* name, const char* json) {
    pytracer::KeepErrno keep;
    const pytracer::Session* session = pytracer::session();
    if (session && !pytracer::appendEvent(session->journal, 0, name, json)) {
        pytracer_warn("cannot write to the journal in shared memory; the trace will lack details");
    }
}

void pytracer_warn(const char* text) {
    pytracer::report(text, !__atomic_exchange_n(&pytracer::g_warned, true, __ATOMIC_RELAXED));
}

void pytracer_notice(const char* text) {
    pytracer::report(text, true);
}
