/* SPDX-License-Identifier: GPL-2.0 */
/* What a workload in C gives to driver.c. */
#ifndef DRIVER_H
#define DRIVER_H

void set_up(void);

/* One piece of work. A sample's truth is known when it returns, so it is short. */
void work(void);

/* Ends the program unless @holds. */
void require(int holds, const char *what);

#endif
