from eigenstream.cli import main

raise SystemExit(main())
