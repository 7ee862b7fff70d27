from lowdim.cli.main import main

raise SystemExit(main())
