from hepacs.shell import main

main()
