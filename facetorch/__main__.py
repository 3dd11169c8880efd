from facetorch.cli.main import main

raise SystemExit(main())
