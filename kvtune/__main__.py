from kvtune.cli.main import main

main()
