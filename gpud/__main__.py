from gpud.cli.main import main

main()
