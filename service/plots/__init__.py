"""Plots of model versions.

`cache`, `catalog`, `data` and `renderer_process` run in the HTTP process and must not import
matplotlib. The other modules run in the renderer process.
"""
