from di_cli.main import main

main()
