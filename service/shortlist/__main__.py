from shortlist.cli.app import main

main()
