from logexport.cli.main import main

main()
