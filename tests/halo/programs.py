from distgpu.halo._boxes import boxes_program


def programs():
    yield boxes_program("cu", 8)
    yield boxes_program("cu", 8, "halo/mail.h")
