"""`rota watch`: convert pages, feeds and files to lines that change only with the content.

Each check is a new process, so a module that only some responses need is imported where it is used.
"""
