/* A FOR_LANES loop takes `width` entries at once: up to four with Helium or NEON, and else one.
 * Define EIGENSTREAM_VECTORS as 0 for plain C99 everywhere, or as 1 for the vector extensions of
 * GCC and clang on any processor. GCC's 32-bit NEON does better with plain C99. */
#if defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2
#define HAS_HELIUM 1
#else
#define HAS_HELIUM 0
#endif
#ifndef EIGENSTREAM_VECTORS
#if defined(__ARM_NEON) && (defined(__clang__) || defined(__GNUC__) && defined(__aarch64__))
#define EIGENSTREAM_VECTORS 1
#else
#define EIGENSTREAM_VECTORS HAS_HELIUM
#endif
#endif

#if EIGENSTREAM_VECTORS && HAS_HELIUM
#include <arm_mve.h>
typedef float32x4_t lanes;
#define FEW_REGISTERS 1
#define OUT_OF_LINE __attribute__((noinline)) /* or its caller's values take the registers */
#define LOAD_FEW(from, width) vldrwq_z_f32(from, vctp32q(width))
#define ADD_PRODUCT(sum, a, b) vfmaq_f32(sum, a, b)
#define ADD_SCALED(sum, factor, v) vfmaq_n_f32(sum, v, factor)
#else
#if EIGENSTREAM_VECTORS
typedef float lanes __attribute__((vector_size(16)));
#endif
#define FEW_REGISTERS 0
#define OUT_OF_LINE
#define LOAD_FEW(from, width) \
    ((lanes){(from)[0], width > 1 ? (from)[1] : 0, width > 2 ? (from)[2] : 0, 0})
#define ADD_PRODUCT(sum, a, b) ((sum) + (a) * (b))
#define ADD_SCALED ADD_PRODUCT
#endif

#if EIGENSTREAM_VECTORS
/* Rows start on any float, which is all that Helium's loads and stores need. GCC's type claims 8
 * bytes even so, against the letter of C: aligned(4) costs an instruction an access. */
#if HAS_HELIUM && !defined(__clang__)
typedef lanes lanes_in_array;
#else
typedef lanes lanes_in_array __attribute__((aligned(4)));
#endif
/* The whole vectors, and then the rest. Once unrolled, each part has a constant width. */
#define FOR_LANES(i, n) \
    _Pragma("GCC unroll 2") for (int32_t part = 0; part <= ((n) % 4 > 0); ++part) \
        for (int32_t i = part * ((n) / 4 * 4), width = part ? (n) % 4 : 4; i + width <= (n); i += 4)
#define LOAD(x, width) (width == 4 ? *(const lanes_in_array *)&(x) : LOAD_FEW(&(x), width))
#define STORE(x, width, v) __extension__({ \
    const lanes v_ = (v); \
    if (width == 4) { *(lanes_in_array *)&(x) = v_; } else { (x) = v_[0]; } \
    if (width == 2 || width == 3) { (&(x))[1] = v_[1]; } \
    if (width == 3) { (&(x))[2] = v_[2]; } })
#define SPLAT(x) ((lanes){x, x, x, x})
#define ACROSS(v) __extension__({ const lanes s_ = (v); (s_[0] + s_[1]) + (s_[2] + s_[3]); })
#else
typedef float lanes;
#define FOR_LANES(i, n) for (int32_t i = 0, width = 1; i < (n); i += width)
#define LOAD(x, width) ((void)width, x)
#define STORE(x, width, v) ((void)width, (x) = (v))
#define SPLAT(x) (x)
#define ACROSS(v) (v)
#endif

/* Marks a loop so short that counting its turns would take much of its time. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__OPTIMIZE_SIZE__) && !EIGENSTREAM_VECTORS
#define UNROLLED _Pragma("GCC unroll 12")
#else
#define UNROLLED
#endif
