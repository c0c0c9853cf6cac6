"""Stop words by language. They affect rankings, so they are fixed here rather than taken from a library.

Words that can also be search terms, such as "may" and "will", are not listed. Their low IDF handles them.
"""

# ruff: noqa: RUF001 (the Cyrillic letters are intended)

STOP_WORDS = {
    "english": """
        a an the this that these those some any each both such other
        i me my mine myself we our ours ourselves you your yours yourself he him his himself she her hers herself
        it its itself they them their theirs themselves
        what which who whom whose when where why how
        am is are was were be been being do does did doing have has had having
        would should could shall might must can
        and or but nor if then than so as because while
        of at by for from in into on onto to with about there here also just very too not no
        s t d m ll re ve isn aren wasn weren doesn didn hasn haven hadn wouldn shouldn couldn
    """,
    "german": """
        der die das den dem des ein eine einen einem einer eines dieser diese dieses
        ich mich mir du dich dir er ihn ihm sie es wir uns ihr euch sich mein meine dein deine sein seine ihre
        was wer wen wem wann wo warum wie welche welcher welches
        bin bist ist sind war waren habe hast hat haben hatte wird werden wurde
        und oder aber wenn dass als auch nicht an am auf aus bei für in im mit nach von vom zu zum zur
    """,
    "french": """
        le la les l un une des du de d ce cet cette ces c
        je j me m tu te t il elle on nous vous ils elles se s lui leur y en mon ma mes ta tes sa ses
        que qu qui quoi quand où pourquoi comment quel quelle quels quelles
        suis es est sommes êtes sont était ai as a avons avez ont avait
        et ou mais si ne n pas à au aux dans par pour sur avec
    """,
    "spanish": """
        el la los las un una unos unas este esta estos estas ese esa
        yo me tú él ella nosotros ellos ellas se le les lo nos mi mis tus su sus
        qué quién cuándo dónde cómo cuál soy es son era fue está están he ha han hay
        y o pero si no a al de del en con por para
    """,
    "italian": """
        il lo la i gli le l un uno una questo questa quello quella
        io mi tu ti lui lei noi ci voi vi loro si mio mia tuo tua suo sua
        che chi quando dove perché come quale sono è siamo era ho hai ha hanno
        e o ma se non a al alla di del della da in nel nella con su per
    """,
    "portuguese": """
        o a os as um uma este esta esse essa isso
        eu me tu te ele ela nós eles elas você se lhe meu minha seu sua
        que quem quando onde como qual sou é são era foi está tem há
        e ou mas não ao de do da dos das em no na nas com por para
    """,
    "swedish": """
        en ett den det de denna detta jag mig du dig han honom hon henne vi oss ni dem sig min mitt din ditt sin
        vad vem när varför hur vilken är var har hade och eller men som om inte att av för i med på till från
    """,
    "danish": """
        en et den det de denne dette jeg mig du dig han ham hun hende vi os dem sig min mit din dit sin
        hvad hvem hvornår hvor hvorfor hvordan er var har havde og eller men som om ikke at af for i med på til fra
    """,
    "norwegian": """
        en ei et den det de denne dette jeg meg du deg han ham hun henne vi oss dem seg min mitt din ditt sin
        hva hvem når hvor hvorfor hvordan er var har hadde og eller men som om ikke at av for i med på til fra
    """,
    "dutch": """
        de het een deze die dit dat ik mij me jij je hij hem zij ze wij we ons hun zich mijn jouw
        wat wie wanneer waar waarom hoe welke ben bent is zijn was waren heb hebt heeft hebben had wordt
        en of maar als ook niet er aan bij in met naar op te van voor
    """,
    "russian": """
        я меня мне ты тебя тебе он его ему она её ей оно мы нас вы вас они их им мой моя этот эта это тот
        что кто когда где почему как какой какая был была было были есть
        и а но или если ли же бы не в во на с со к у о об от из за по для
    """,
}
