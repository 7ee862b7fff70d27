from lowdim.cli.main import program

raise SystemExit(program())
