// Unloads the library that its argument names, while verbcore's resolver thread is late.
// Link it with -rdynamic, so that the library calls the pthread_create and the getaddrinfo that are here.
//
// glibc keeps a library while a live thread has one of its thread-local destructors, which would hide the fault.
// So the caller is a thread that ends, and the resolver is held back before its first instruction.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <verbcore.h>

typedef void *Start(void *);

static int (*create_thread)(pthread_t *, const pthread_attr_t *, Start *, void *);
static verbcore_result (*connect_to)(const char *, const verbcore_options *, verbcore_peer **, verbcore_error *);
static Start *resolver;
static sem_t unloaded, ended;

static void *resolve_late(void *argument) {
    sem_wait(&unloaded);
    void *outcome = resolver(argument);
    sem_post(&ended);
    return outcome;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, Start *start, void *argument) {
    resolver = start;
    return create_thread(thread, attributes, resolve_late, argument);
}

// No name server is asked.
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    (void)name, (void)service, (void)hints, (void)found;
    return EAI_NONAME;
}

static void *call(void *error) {
    verbcore_options options = {.size = sizeof options, .timeout = VERBCORE_MS(1)};
    verbcore_peer *peer;
    connect_to("late.invalid", &options, &peer, error);
    return NULL;
}

int main(int argc, char **argv) {
    *(void **)&create_thread = dlsym(RTLD_NEXT, "pthread_create");
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    if (!library || !(*(void **)&connect_to = dlsym(library, "verbcore_peer_connect"))) return puts(dlerror()), 1;
    sem_init(&unloaded, 0, 0);
    sem_init(&ended, 0, 0);

    pthread_t caller;
    verbcore_error error = {0, 0, "it connected"};
    create_thread(&caller, NULL, call, &error);
    pthread_join(caller, NULL);
    if (error.code != VERBCORE_ERROR_TIMEOUT || !resolver) return puts(error.message), 1;
    if (dlclose(library) != 0) return puts(dlerror()), 1;

    sem_post(&unloaded);
    sem_wait(&ended);
    puts("the resolver ended after dlclose");
    return 0;
}
