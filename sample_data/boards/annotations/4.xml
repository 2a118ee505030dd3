<annotation>
<filename>4.png</filename>
<object><name>triangle</name><bndbox><xmin>2</xmin><ymin>10</ymin><xmax>20</xmax><ymax>26</ymax></bndbox></object>
<object><name>square</name><bndbox><xmin>47</xmin><ymin>21</ymin><xmax>59</xmax><ymax>33</ymax></bndbox></object>
<object><name>circle</name><bndbox><xmin>22</xmin><ymin>10</ymin><xmax>42</xmax><ymax>30</ymax></bndbox></object>
</annotation>
