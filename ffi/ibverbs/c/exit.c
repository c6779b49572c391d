/* The two ways of ending a process that run no destructor of libibverbs by themselves. */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* That of the library's threads. */
static const char NAME[] = "verbcore";

void verbcore_leave(void) __attribute__((weak));
static void (*next_exit)(int);

/* Forked workers end with `_exit`. Their peers are owed the same farewell. */
void _exit(int status) {
    if (verbcore_leave)
        verbcore_leave();
    if (!next_exit)
        next_exit = dlsym(RTLD_NEXT, "_exit");
    next_exit(status);
    __builtin_unreachable();
}

/* What follows `prefix` in the first line that starts with it, or an empty text. */
static const char *find_line(const char *path, const char *prefix, char line[static 256]) {
    FILE *file = fopen(path, "re");
    const char *found = NULL;
    while (file && !found && fgets(line, 256, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
    if (file)
        fclose(file);
    return found ? found : "";
}

static int count_own_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        char path[64], line[256];
        snprintf(path, sizeof path, "/proc/self/task/%d/comm", atoi(task->d_name));
        count += atoi(task->d_name) != getpid() && strcmp(find_line(path, NAME, line), "\n") == 0;
    }
    if (tasks)
        closedir(tasks);
    return count;
}

/* After `pthread_exit` in main, a process ends with its last thread. The library's never end, and must not count. */
static void *await_last_thread(void *unused) {
    pthread_setname_np(pthread_self(), NAME);
    for (char line[256];; usleep(20000)) {
        int own = count_own_threads(), all = atoi(find_line("/proc/self/status", "Threads:", line));
        if (own == 0)
            return unused;
        /* The main thread is still listed. */
        if (all == own + 1)
            exit(0);
    }
}

static void note_end_of_main(void *unused) {
    sigset_t all;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    pthread_create(&thread, NULL, await_last_thread, unused);
}

__attribute__((constructor)) static void prepare(void) {
    static pthread_key_t key;
    next_exit = dlsym(RTLD_NEXT, "_exit");
    if (pthread_key_create(&key, note_end_of_main) == 0)
        pthread_setspecific(key, &key);
}
