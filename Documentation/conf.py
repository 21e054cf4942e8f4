# SPDX-License-Identifier: GPL-2.0

project: str = "framewalk"
html_show_copyright: bool = False
highlight_language: str = "none"
