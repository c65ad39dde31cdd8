/* Turning one row, in float64 with one rounding at the end. */

/* `turn` is a unit quaternion. A row's zero quaternion stands for the identity. */
DG_FN void dg_turn_quat(const double* turn, float* quat) {
    const double x = quat[1], y = quat[2], z = quat[3];
    const double w = quat[0] == 0.0f && x == 0.0 && y == 0.0 && z == 0.0 ? 1.0 : (double)quat[0];
    const double a = turn[0], b = turn[1], c = turn[2], d = turn[3];
    quat[0] = dg_canonicalf((float)(a * w - b * x - c * y - d * z));
    quat[1] = dg_canonicalf((float)(a * x + b * w + c * z - d * y));
    quat[2] = dg_canonicalf((float)(a * y - b * z + c * w + d * x));
    quat[3] = dg_canonicalf((float)(a * z + b * y - c * x + d * w));
}

/* One colour's `size` coefficients of a band, which lie three apart. */
DG_FN void dg_turn_band(const double* matrix, int32_t size, float* coefficients) {
    double old[9];
    for (int32_t n = 0; n < size; n++) old[n] = coefficients[3 * n];
    for (int32_t m = 0; m < size; m++) {
        double sum = 0.0;
        for (int32_t n = 0; n < size; n++) sum += matrix[m * size + n] * old[n];
        coefficients[3 * m] = dg_canonicalf((float)sum);
    }
}
