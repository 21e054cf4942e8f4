# SPDX-License-Identifier: GPL-2.0

ifneq ($(ARCH),arm)
FLAGS_generated := -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
$(call subject,generated,generated.c templates-$(ARCH).S asm-$(ARCH).S,$(CC))
endif
