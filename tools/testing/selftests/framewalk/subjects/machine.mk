# SPDX-License-Identifier: GPL-2.0

$(call subject,machine,machine.c,$(CC))
