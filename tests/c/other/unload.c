// Unloads the library that its argument names, while verbcore's resolver thread is still in a look-up.
// Link it with -rdynamic, so that the library calls this getaddrinfo and no name server is asked.
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <dlfcn.h>
#include <netdb.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <verbcore.h>

static sem_t unloaded;

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    (void)name, (void)service, (void)hints, (void)found;
    sem_wait(&unloaded);
    return EAI_NONAME;
}

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

int main(int argc, char **argv) {
    verbcore_result (*call)(const char *, const verbcore_options *, verbcore_peer **, verbcore_error *);
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    if (!library || !(*(void **)&call = dlsym(library, "verbcore_peer_connect"))) return puts(dlerror()), 1;
    sem_init(&unloaded, 0, 0);

    verbcore_options options = {.size = sizeof options, .timeout = 1000000};
    verbcore_peer *peer;
    verbcore_error error;
    if (call("late.invalid", &options, &peer, &error) != VERBCORE_ERROR_TIMEOUT) return puts(error.message), 1;
    if (count_threads() != 2 || dlclose(library) != 0) return puts("the resolver was not running"), 1;

    // The thread now returns into the library's code.
    sem_post(&unloaded);
    for (int tries = 0; count_threads() > 1; tries++) {
        if (tries == 30000) return puts("the resolver never ended"), 1;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    puts("the resolver ended after dlclose");
    return 0;
}
