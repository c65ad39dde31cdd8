/* The checks of DISTGPU_DEBUG=1. _checked.py lays out the table `watch`, and reads what is noted in it. */
#include "atomics.h"

enum { DG_READS = 1, DG_WRITES = 2 };
enum { DG_MOST_AXES = 32, DG_NOTE_WORDS = 3 + DG_MOST_AXES, DG_SPARE = 2 * DG_NOTE_WORDS };

/* An array's entry. It has a word for each region: its owned cells, and the ghost cells beyond each face, edge and corner. */
enum { DG_STALE, DG_WRITTEN, DG_ENTRY_AXES = DG_WRITTEN + 27 };

DG_FN void dg_note(int64_t* note, int32_t entry, int32_t line, const int64_t* indices, int32_t count) {
    if (note[0] || atomic_add(note, (int64_t)1)) return;
    note[1] = entry;
    note[2] = line;
    for (int32_t axis = 0; axis < count; axis++) note[3 + axis] = indices[axis];
}

/* The address of a cell, or that of spare memory if there is no such cell. */
DG_FN char* dg_checked(int64_t* watch, int32_t entry, int32_t line, int32_t use, const void* start, const int64_t* indices,
                       int32_t count) {
    int64_t offset = 0, region = 0;
    for (int32_t axis = 0; axis < count; axis++) {
        /* Its length, the ghost cells before and after, and its stride in bytes. */
        const int64_t *facts = watch + entry + DG_ENTRY_AXES + 4 * axis, index = indices[axis];
        if (index < -facts[1] || index >= facts[0] + facts[2]) {
            dg_note(watch, entry, line, indices, count);
            return (char*)(watch + DG_SPARE);
        }
        offset += index * facts[3];
        region = count > 3 ? 0 : 3 * region + (index < 0 ? 1 : index < facts[0] ? 0 : 2);
    }
    if ((use & DG_READS) && (watch[entry + DG_STALE] >> region & 1)) dg_note(watch + DG_NOTE_WORDS, entry, line, indices, count);
    if ((use & DG_WRITES) && !watch[entry + DG_WRITTEN + region]) watch[entry + DG_WRITTEN + region] = 1;
    return (char*)start + offset;
}
