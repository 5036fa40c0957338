// Forks while another thread looks up symbols. Each child must still be able to do so.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libraries.h"

static void* lookUp(void* library) {
    while (dlsym(library, "puts")) continue;
    return NULL;
}

int main(void) {
    void* library = dlopen("libc.so.6", RTLD_LAZY);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, lookUp, library) == 0);
    for (int forks = 0; forks < 200; ++forks) {
        if (fork() == 0) {
            alarm(20);
            _exit(!dlsym(library, "puts"));
        }
        int status = 0;
        CHECK(wait(&status) > 0 && status == 0);
    }
}
