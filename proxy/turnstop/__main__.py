from turnstop.cli.main import main

main()
