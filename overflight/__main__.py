from overflight.cli.app import main

main()
