# SPDX-License-Identifier: GPL-2.0
# The subjects of the group `names`.

$(call subject,renaming,renaming.c,$(CC))
$(foreach name,early later,$(call subject,spinner-$(name),spinner.c, \
	$(CC) -DSPIN=$(name) -Wl$$(,)--build-id=none))
$(call subject,spinner.so,spinner.c,$(CC) -DSPIN=in_library -shared -fPIC)
$(S)/renaming $(S)/profiled: countdown.h
