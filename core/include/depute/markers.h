/* Marks experimental declarations, as `@experimental` does in Python. The macro goes after
 * DEPUTE_API on a function, and after the keyword of a class or a struct. */
#ifndef DEPUTE_MARKERS_H_
#define DEPUTE_MARKERS_H_

/* Any release may change what this marks. Define DEPUTE_WARN_EXPERIMENTAL to be warned of uses. */
#if defined(DEPUTE_WARN_EXPERIMENTAL) && defined(_MSC_VER)
#define DEPUTE_EXPERIMENTAL __declspec(deprecated("experimental: any release may change it"))
#elif defined(DEPUTE_WARN_EXPERIMENTAL)
#define DEPUTE_EXPERIMENTAL __attribute__((deprecated("experimental: any release may change it")))
#else
#define DEPUTE_EXPERIMENTAL
#endif

#endif /* DEPUTE_MARKERS_H_ */
