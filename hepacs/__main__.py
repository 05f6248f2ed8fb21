from hepacs.cli.main import main

main()
