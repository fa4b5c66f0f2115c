/* Reduction kernels for long double and the 128-bit float, which stable Rust lacks.
 * They keep the contract of `Kernel` in kernels.rs: packed data, at any alignment. */
#include <float.h>
#include <stddef.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

typedef struct { long double re, im; } long_complex;
typedef struct { quad re, im; } quad_complex;
typedef struct __attribute__((packed)) { long double value; int index; } long_located;

/* The result starts as a copy of the left operand, so that padding bytes are never garbage. */
#define KERNEL(name, type, update)                                                     \
    __attribute__((visibility("hidden"))) void candor_##name(                          \
        const char *left, const char *right, char *out, size_t bytes) {                \
        for (size_t at = 0; at < bytes; at += sizeof(type)) {                          \
            type a, b;                                                                 \
            memcpy(&a, left + at, sizeof a);                                           \
            memcpy(&b, right + at, sizeof b);                                          \
            update;                                                                    \
            memcpy(out + at, &a, sizeof a);                                            \
        }                                                                              \
    }

#define ARITHMETIC(name, real)                                                         \
    KERNEL(name##_max, real, if (b > a) a = b)                                         \
    KERNEL(name##_min, real, if (b < a) a = b)                                         \
    KERNEL(name##_sum, real, a += b)                                                   \
    KERNEL(name##_product, real, a *= b)                                               \
    KERNEL(name##_complex_product, name##_complex,                                     \
           real re = a.re * b.re - a.im * b.im; a.im = a.re * b.im + a.im * b.re; a.re = re)

ARITHMETIC(long, long double)
ARITHMETIC(quad, quad)

#define TIE_TO_B (b.value == a.value && b.index < a.index)
KERNEL(long_max_location, long_located, if (b.value > a.value || TIE_TO_B) a = b)
KERNEL(long_min_location, long_located, if (b.value < a.value || TIE_TO_B) a = b)
