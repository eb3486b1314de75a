from containment.cli.main import main

main()
