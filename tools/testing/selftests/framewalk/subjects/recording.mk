# SPDX-License-Identifier: GPL-2.0
# The subjects of the group "recording".

$(call subject,nested,nested.c,$(CC) -pthread)
