"""One folder for each feature of the API. The same names mean the same in each:

    api.py      its routes
    jobs.py     what a worker does for it in the background
    service.py  its use cases, each one transaction
    store.py    its queries
    tables.py   its tables

Each imports only those below it, and a feature has only the ones that it needs. What must commit
together with an execution, such as an inbox item or a session's turn, is stored by `engine/store`.
"""
