// Random weights in each GGUF format, read one at a time by the definition of that format.
#include "check.h"

static double half_at(const uint8_t *bytes) { return value_of((half)(bytes[0] | bytes[1] << 8)); }
static int nibble(uint8_t byte, bool high) { return high ? byte / 16 : byte % 16; }
static int split_nibble(const uint8_t *bytes, int i) { return nibble(bytes[i % 16], i % 32 >= 16); }
static int fifth_bit(const uint8_t *bytes, int i) { return 16 * (bytes[i / 8] >> i % 8 & 1); }
static int two_bits(const uint8_t *bytes, int i) {
    return bytes[i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3;
}

static int six_bits(const uint8_t *packed, int block, int which) {
    if (block < 4) return packed[block + 4 * which] % 64;
    int low = which ? packed[block + 4] / 16 : packed[block + 4] % 16;
    return low + packed[block - 4 + 4 * which] / 64 * 16;
}

static Weight weight_at(FormatId format, const uint8_t *s, int i) {
    static const int iq4[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                              1,    13,   25,  38,  53,  69,  89,  113};
    static const double fp4[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const int block = i / 32, group = i / 16;
    switch (format) {
    case Q4_0: return (Weight){half_at(s), split_nibble(s + 2, i) - 8, 0};
    case Q4_1: return (Weight){half_at(s), split_nibble(s + 4, i), -half_at(s + 2)};
    case Q5_0: return (Weight){half_at(s), split_nibble(s + 6, i) + fifth_bit(s + 2, i) - 16, 0};
    case Q5_1:
        return (Weight){half_at(s), split_nibble(s + 8, i) + fifth_bit(s + 4, i), -half_at(s + 2)};
    case Q8_0: return (Weight){half_at(s), (int8_t)s[2 + i], 0};
    case Q2_K:
        return (Weight){half_at(s + 80) * (s[group] % 16), two_bits(s + 16, i),
                        half_at(s + 82) * (s[group] / 16)};
    case Q3_K: {
        int scale =
            nibble(s[96 + group % 8], group >= 8) + 16 * (s[104 + group % 4] >> group / 4 * 2 & 3);
        return (Weight){half_at(s + 108) * (scale - 32),
                        two_bits(s + 32, i) - (s[i % 32] >> block & 1 ? 0 : 4), 0};
    }
    case Q4_K:
    case Q5_K: {
        int code = nibble(s[(format == Q5_K ? 48 : 16) + i / 64 * 32 + i % 32], block % 2);
        if (format == Q5_K) code += 16 * (s[16 + i % 32] >> block & 1);
        return (Weight){half_at(s) * six_bits(s + 4, block, 0), code,
                        half_at(s + 2) * six_bits(s + 4, block, 1)};
    }
    case Q6_K: {
        int code = nibble(s[i / 128 * 64 + i % 64], i % 128 >= 64) + 16 * two_bits(s + 128, i);
        return (Weight){half_at(s + 208) * (int8_t)s[192 + group], code - 32, 0};
    }
    case IQ4_NL: return (Weight){half_at(s), iq4[split_nibble(s + 2, i)], 0};
    case IQ4_XS: {
        int scale =
            nibble(s[4 + block / 2], block % 2) + 16 * ((s[2] | s[3] << 8) >> 2 * block & 3);
        return (Weight){half_at(s) * (scale - 32), iq4[split_nibble(s + 8 + 16 * block, i)], 0};
    }
    case MXFP4: {
        int code = split_nibble(s + 1, i);
        return (Weight){ldexp(1, s[0] - 127), code < 8 ? fp4[code] : -fp4[code - 8], 0};
    }
    case F16: return (Weight){1, half_at(s), 0};
    case BF16: return (Weight){1, float_of((uint32_t)s[0] << 16 | (uint32_t)s[1] << 24), 0};
    default: return (Weight){1, float_of((uint32_t)load_word(s)), 0};
    }
}

// Extreme codes, against extreme inputs, are what could saturate a narrow sum.
static void fill(FormatId format, uint8_t *file) {
    const int bytes = formats[format].file_bytes,
              extreme = ONE_OF(-1, -1, -1, 0x00, 0x77, 0x7f, 0x80, 0xff);
    for (int i = 0; i < bytes; i++) file[i] = (uint8_t)(extreme < 0 ? below(256) : extreme);
    const half factors[2] = {random_half(ONE_OF(-14, -6, -6, 2)), random_half(-6)};
    const size_t size = formats[format].has_minimum ? 4 : 2;
    const float value = (float)between(-2, 2);
    switch (format) {
    case MXFP4: file[0] = (uint8_t)(110 + below(24)); break;
    case BF16:
    case F32: memcpy(file, (const char *)(&value + 1) - bytes, bytes); break;
    case Q2_K:
    case Q3_K:
    case Q6_K: memcpy(file + bytes - size, factors, size); break;
    default: memcpy(file, factors, size);
    }
}

void random_weights(FormatId format, uint8_t *file, Weight *weights) {
    fill(format, file);
    for (int i = 0; i < superblock_length(formats[format]); i++)
        weights[i] = weight_at(format, file, i);
}
