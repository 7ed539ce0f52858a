"""What `%%sandbox?` and `%sandbox?` show."""

CELL_HELP = r"""Run a cell in a pay-per-call sandbox. Variables and files last from cell to cell.

%%sandbox [PROVIDER] [OPTIONS]

  PROVIDER                 blockrun (the default), sandboxd, execbox, payweave or clervo,
                           for this cell only; each has its own variables
  -i a,b                   send these local variables in
  -o c,d                   bring these variables back
  --map x=xs               run once for each item of the local list xs; -o collects lists
  --lang L                 another language: c, javascript, bash, ...
  --timeout S              the time limit: 90, 90s, 20m
  --env K=V                an environment variable, for this cell only
  --stdin TEXT             what input() reads; \n separates lines
  --args TEXT              arguments, with --lang or --raw
  --compiler-options TEXT  on execbox
  --fresh                  neither read nor change the session's variables and files
  --raw                    send Python as it is, as a script
  --practice               on practice providers, in play money; they have their own variables

-i, -o and --map need a local namespace, so an ordinary kernel with `%load_ext remote_kernel`.
They carry data only: numbers, text, containers, dates, numpy, pandas and PIL images.

  %%sandbox -i sales -o totals
  totals = sales.groupby("region").amount.sum()

Spending is capped per cell, session and day: `sandbox-kernel config show`.
`%sandbox?` lists the commands for files, providers and money.
"""

LINE_HELP = """Control the sandbox session.

%sandbox use PROVIDER [--gpu G] [--lifetime 20m]  change provider, taking the variables along
%sandbox providers                                prices, limits and languages
%sandbox status                                   variables, files, and what was lost
%sandbox upload PATH...                           send files, folders or globs
%sandbox download PATH... [--force]               save files beside the notebook
%sandbox spend [--json | --csv]                   what was paid, checked against the chain
%sandbox wallet                                   address, balance, and a code for funding it
%sandbox reset                                    forget all variables and files

With --practice, a command is about the cells that ran with `%%sandbox --practice`.
"""
