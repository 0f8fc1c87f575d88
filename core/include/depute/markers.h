/* Marks for declarations, as `@deprecated` and `@experimental` are in Python. Each goes after
 * DEPUTE_API on a function, and after the keyword of a class or a struct. */
#ifndef DEPUTE_MARKERS_H_
#define DEPUTE_MARKERS_H_

/* It still works, but has a successor. Each use gets the compiler's warning. */
#define DEPUTE_DEPRECATED(since, instead) \
  __attribute__((deprecated("since depute " since "; use " instead " instead")))

/* Any release may change it. Define DEPUTE_WARN_EXPERIMENTAL to be warned of each use. */
#ifdef DEPUTE_WARN_EXPERIMENTAL
#define DEPUTE_EXPERIMENTAL __attribute__((deprecated("experimental: any release may change it")))
#else
#define DEPUTE_EXPERIMENTAL
#endif

#endif /* DEPUTE_MARKERS_H_ */
