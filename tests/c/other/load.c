// Runs a program that has been built as a plugin.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int (*plugin_main)(int, char **);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    if (!plugin || !(*(void **)&plugin_main = dlsym(plugin, "plugin_main"))) return puts(dlerror()), 1;
    return plugin_main(argc, argv);
}
