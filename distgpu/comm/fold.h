/* The arithmetic of reducing collectives on a device. collectives/_fold.py does the same with NumPy, bit for bit.
 *
 * The includer defines ELEMENT, and one of INTEGER (with LOWEST and HIGHEST), REAL or COMPLEX. The last two
 * name the float type that is computed in. The operator is an argument: memory bounds the speed anyway. */
enum { FOLD_SUM, FOLD_PROD, FOLD_MIN, FOLD_MAX, FOLD_AND, FOLD_OR, FOLD_XOR, FOLD_LAND, FOLD_LOR, FOLD_LXOR };

#if defined(INTEGER)
typedef ELEMENT Value;

DG_FN Value fold_identity(int op) {
    if (op == FOLD_MIN) return (Value)(HIGHEST);
    if (op == FOLD_MAX) return (Value)(LOWEST);
    if (op == FOLD_AND) return (Value)(HIGHEST) | (Value)(LOWEST);
    return op == FOLD_PROD || op == FOLD_LAND;
}
DG_FN Value fold_load(int op, ELEMENT x) { return op >= FOLD_LAND ? x != 0 : x; }
DG_FN ELEMENT fold_store(Value x) { return x; }
DG_FN Value fold(int op, Value a, Value b) {
    switch (op) {
        /* Unsigned, because signed overflow is undefined. */
        case FOLD_SUM: return (Value)((uint64_t)a + (uint64_t)b);
        case FOLD_PROD: return (Value)((uint64_t)a * (uint64_t)b);
        case FOLD_MIN: return b < a ? b : a;
        case FOLD_MAX: return b > a ? b : a;
        case FOLD_AND: case FOLD_LAND: return a & b;
        case FOLD_OR: case FOLD_LOR: return a | b;
        default: return a ^ b;
    }
}

#else
#define FOLD_CANONICAL(T, x) ((x) != (x) ? (T)DG_NANF : (x))
#define FOLD_EXTREME(op) (op == FOLD_MIN ? DG_INFF : op == FOLD_MAX ? -DG_INFF : 0.0f)

#if defined(REAL)
typedef REAL Value;

DG_FN Value fold_identity(int op) { return op == FOLD_PROD ? 1.0f : FOLD_EXTREME(op); }
DG_FN Value fold_load(int op, ELEMENT x) { return WIDEN(x); }
DG_FN ELEMENT fold_store(Value x) { return NARROW(FOLD_CANONICAL(REAL, x)); }
DG_FN Value fold(int op, Value a, Value b) {
    if (op == FOLD_SUM) return a + b;
    if (op == FOLD_PROD) return a * b;
    return a != a || (op == FOLD_MIN ? a <= b : a >= b) ? a : b;
}

#else
typedef ELEMENT Value;

DG_FN Value fold_complex(COMPLEX re, COMPLEX im) {
    Value z;
    z.re = re;
    z.im = im;
    return z;
}
DG_FN Value fold_identity(int op) { return fold_complex(op == FOLD_PROD ? 1.0f : FOLD_EXTREME(op), FOLD_EXTREME(op)); }
DG_FN Value fold_load(int op, ELEMENT x) { return x; }
DG_FN ELEMENT fold_store(Value x) { return fold_complex(FOLD_CANONICAL(COMPLEX, x.re), FOLD_CANONICAL(COMPLEX, x.im)); }
DG_FN Value fold(int op, Value a, Value b) {
    if (op == FOLD_SUM) return fold_complex(a.re + b.re, a.im + b.im);
    if (op == FOLD_PROD) return fold_complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
    /* NumPy's order: by real part and then imaginary, and the first NaN wins. */
    if (a.re != a.re || a.im != a.im) return a;
    if (b.re != b.re || b.im != b.im) return b;
    const bool below = a.re < b.re || (a.re == b.re && a.im <= b.im);
    const bool above = a.re > b.re || (a.re == b.re && a.im >= b.im);
    return (op == FOLD_MIN ? below : above) ? a : b;
}
#endif
#endif

/* Element i of `rows` rows, from the first to the last. Row `mine` is `own`, and `others` holds the rest. */
DG_FN void fold_rows(int64_t i, int op, const ELEMENT* own, const ELEMENT* others, ELEMENT* out, int64_t length,
                     int rows, int mine, bool prefixes) {
    Value total = fold_identity(op);
    for (int row = 0; row < rows; row++) {
        const Value next = fold_load(op, row == mine ? own[i] : others[(row - (row > mine)) * length + i]);
        total = row ? fold(op, total, next) : next;
        if (prefixes) out[row * length + i] = fold_store(total);
    }
    if (!prefixes) out[i] = fold_store(total);
}
