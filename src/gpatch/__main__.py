from gpatch.cli import main

main()
