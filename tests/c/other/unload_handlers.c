// Unloads a library whose reactor had no thread, so that its code really goes. The handlers that the reactor has
// registered for `fork` and `exit` must go with it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../api/test.h"

// glibc would keep the library for the thread-local destructors of a thread that lives on.
static void *use_reactor(void *library) {
    verbcore_result (*create)(uint32_t, verbcore_reactor **, verbcore_error *);
    verbcore_result (*close_it)(verbcore_reactor *, verbcore_error *);
    verbcore_reactor *reactor;
    ASSERT((*(void **)&create = dlsym(library, "verbcore_reactor_create")) != NULL);
    ASSERT((*(void **)&close_it = dlsym(library, "verbcore_reactor_close")) != NULL);
    OK(create(VERBCORE_NO_THREAD, &reactor, &error));
    OK(close_it(reactor, &error));
    return NULL;
}

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    pthread_t thread;
    ASSERT(library != NULL && pthread_create(&thread, NULL, use_reactor, library) == 0 && pthread_join(thread, NULL) == 0);
    ASSERT(dlclose(library) == 0 && dlopen(argv[argc - 1], RTLD_NOW | RTLD_NOLOAD) == NULL);

    int status;
    pid_t child = fork();
    if (child == 0) return 0;
    ASSERT(waitpid(child, &status, 0) == child && status == 0);
    return 0;
}
