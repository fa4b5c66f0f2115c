/* Opens each library named on the command line, and prints what the last calls itself. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = NULL;
    for (int i = 1; i < argc; i++) {
        if (!(library = dlopen(argv[i], RTLD_NOW))) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
    }
    int (*get_version)(char *, int *) = dlsym(library, "MPI_Get_library_version");
    char text[8192];
    int length;
    get_version(text, &length);
    puts(text);
    return 0;
}
